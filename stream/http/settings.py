"""Where the HTTP interface listens, and who may use it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from playcast.stream.loopback import is_loopback

MIN_TOKEN_LENGTH = 16


class HttpSettings(BaseModel):
    """The `[http]` section of playcast.toml."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    host: str = "127.0.0.1"
    # None: the default port, or any free one if that is taken. 0: any free one.
    port: int | None = Field(default=None, ge=0, le=65535)
    read_token: SecretStr | None = None
    post_token: SecretStr | None = None

    @property
    def has_tokens(self) -> bool:
        return bool(self.read_token or self.post_token)

    @field_validator("read_token", "post_token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if len(text) < MIN_TOKEN_LENGTH or not (text.isascii() and text.isprintable()):
            raise ValueError(
                f"must be at least {MIN_TOKEN_LENGTH} ASCII characters; make one with: "
                "openssl rand -hex 24"
            )
        return SecretStr(text)

    @model_validator(mode="after")
    def _guard_address(self) -> Self:
        if not is_loopback(self.host) and not self.has_tokens:
            raise ValueError(
                f"host {self.host!r} can be reached from other machines; set read_token, "
                "post_token or both, or listen on 127.0.0.1"
            )
        if self.read_token and self.read_token == self.post_token:
            raise ValueError("read_token and post_token are the same; give each its own value")
        return self
