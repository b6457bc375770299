"""What every stored or transmitted record shares."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True, ser_json_inf_nan="constants")


class Refusal(Exception):
    """The job can't go on, for a cause that its user can act on. The message is plain text."""
