"""What the command line lays over the document."""

from dataclasses import dataclass, replace
from pathlib import Path

from modelyard.base.folders import saved_document
from modelyard.config.load import Overlay, load_config, load_config_text
from modelyard.config.report import GatewayMode
from modelyard.config.schema.access import Listener, split_address
from modelyard.config.specs import Config
from modelyard.config.stored_keys import ProviderKey
from modelyard.server.access.lan import lan_keys


@dataclass(frozen=True)
class ServeOptions:
    config_file: Path | None = None
    host: str | None = None
    port: int | None = None
    models_dir: Path | None = None
    lan: bool = False
    gateway: GatewayMode = "standalone"

    @property
    def file(self) -> Path:
        """The file to watch and to edit, which need not exist yet."""
        return self.config_file or saved_document()

    def load(self, overlay: Overlay | None = None) -> Config:
        """The config to serve. It always has a listener; the options change the first."""
        return self._laid_over(
            load_config(self.config_file, models_dir=self.models_dir, overlay=overlay, gateway=self.gateway)
        )

    def load_text(self, text: str, new_keys: dict[str, ProviderKey]) -> Config:
        """As `load` would if the file held `text`, and `new_keys` were stored."""
        return self._laid_over(
            load_config_text(
                text, self.file, models_dir=self.models_dir, gateway=self.gateway, new_keys=new_keys
            )
        )

    def _laid_over(self, config: Config) -> Config:
        document = config.document
        host, port = split_address(document.server.bind)
        first, *others = document.listeners or [Listener(address=host, port=port)]
        address = self.host or ("0.0.0.0" if self.lan else first.address)
        first = first.model_copy(
            update={"address": address, "port": first.port if self.port is None else self.port}
        )
        auth = document.auth
        if self.lan:
            keys = lan_keys()
            auth = auth.model_copy(
                update={
                    "inference_keys": (*auth.inference_keys, keys.inference),
                    "admin_keys": (*auth.admin_keys, keys.admin),
                }
            )
        return replace(
            config, document=document.model_copy(update={"listeners": (first, *others), "auth": auth})
        )
