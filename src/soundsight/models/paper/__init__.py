"""The five networks of "Objects that Sound" (Arandjelović and Zisserman, 2018)."""
