"""Every failure that a user can mend, each with the HTTP status and code that it is reported under."""


class BidscoreError(Exception):
    """A failure with a one-line cause. Commands print it and exit 2; the server answers with `status` and `code`."""

    status = 400
    code = "invalid_input"


class MalformedError(BidscoreError):
    """The message names the field and the rule, and never repeats a value from the request."""

    code = "malformed"


class UnauthorizedError(BidscoreError):
    status = 401
    code = "unauthorized"


class UnknownSiteError(BidscoreError):
    status = 404
    code = "unknown_site"


class TooLargeError(BidscoreError):
    status = 413
    code = "too_large"


class NotReadyError(BidscoreError):
    status = 503
    code = "not_ready"


class OverBudgetError(BidscoreError):
    status = 503
    code = "over_budget"


class QueueFullError(BidscoreError):
    status = 503
    code = "queue_full"


class StoreError(BidscoreError):
    """A model version or checkpoint is missing, damaged or from a newer release."""

    status = 503
    code = "bad_model"


class NewerFormatError(StoreError):
    """Whole, but written by a later release."""


class HeldError(BidscoreError):
    """With --strict, the gate held something back. Whatever else was sound has been published."""


class SlowSenderError(BidscoreError):
    status = 408
    code = "timeout"


class InternalError(BidscoreError):
    status = 500
    code = "internal"
