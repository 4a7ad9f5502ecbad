"""Every kind of network that a recipe or a saved model can name."""

from typing import Annotated

from pydantic import Field

from soundsight.models.compact import Compact
from soundsight.models.contact import Contact
from soundsight.models.paper import Paper
from soundsight.models.pretrained import Pretrained

Architecture = Annotated[Pretrained | Compact | Contact | Paper, Field(discriminator="kind")]
