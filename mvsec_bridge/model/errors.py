"""Expected failures. Each message is one line that names the cause and the remedy."""


class BridgeError(Exception):
    """Base of every failure that the user can mend."""


class SettingsError(BridgeError):
    """A setting is unknown, malformed or contradicts the input."""


class InputError(BridgeError):
    """An input is missing, unreadable or not what it claims to be."""


class MessageError(InputError):
    """One message cannot be decoded. Readers count it and go on."""


class CalibrationError(BridgeError):
    """A calibration is missing, malformed or belongs to another camera."""


class DatasetError(BridgeError):
    """A dataset cannot be read or written."""


class MissingPartError(DatasetError, KeyError):
    """A frame, as a mapping, lacks a part."""

    __str__ = DatasetError.__str__


class PredictionError(InputError, ValueError):
    """A prediction cannot be scored."""


class MissingExtraError(BridgeError):
    """A feature needs a package that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return (
            f"{feature} needs the '{extra}' extra. "
            f"In the mvsec_bridge checkout, run: pip install '.[{extra}]'"
        )
