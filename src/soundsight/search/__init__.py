"""Building an index of footage (`build.py`) and searching it (`index.py`)."""
