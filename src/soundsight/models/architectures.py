"""Every kind of network that a recipe or a saved model can name."""

from typing import Annotated

from pydantic import Field

from soundsight.models.compact import Compact
from soundsight.models.pretrained import Pretrained

Architecture = Annotated[Pretrained | Compact, Field(discriminator="kind")]
