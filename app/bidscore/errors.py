"""The errors that bidscore raises, each with the HTTP status and the code that it is reported under."""


class BidscoreError(Exception):
    """The base of bidscore's errors. Its message gives the cause in one line. Commands print that and exit with 2.

    Attributes:
        status: The HTTP status that the server answers with.
        code: A fixed word for the kind of error, which the server sends as `error.code`.
    """

    status = 400
    code = "invalid_input"


class MalformedError(BidscoreError):
    """A request breaks a rule. The message names the field and the rule, and never repeats a value from the request."""

    code = "malformed"


class UnauthorizedError(BidscoreError):
    """The server needs an API key, and the request has no valid one."""

    status = 401
    code = "unauthorized"


class UnknownSiteError(BidscoreError):
    """The model version has no site of the name that was asked for."""

    status = 404
    code = "unknown_site"


class TooLargeError(BidscoreError):
    """A request, or the answer that it would get, is over a limit."""

    status = 413
    code = "too_large"


class NotReadyError(BidscoreError):
    """No model is loaded, or a bid came for a version that has no campaigns."""

    status = 503
    code = "not_ready"


class OverBudgetError(BidscoreError):
    """A request waited longer than its time budget, so it was refused without being scored."""

    status = 503
    code = "over_budget"


class QueueFullError(BidscoreError):
    """Too many sessions, batches or uploads are in progress to take another."""

    status = 503
    code = "queue_full"


class StoreError(BidscoreError):
    """A model version or checkpoint is missing, damaged or from a newer release."""

    status = 503
    code = "bad_model"


class NewerFormatError(StoreError):
    """A stored file is undamaged, but a later release wrote it in a format that this one cannot read."""


class HeldError(BidscoreError):
    """With --strict, training held back a campaign or a site that failed its checks. The rest was published."""


class SlowSenderError(BidscoreError):
    """A request did not arrive in full within the read timeout."""

    status = 408
    code = "timeout"


class InternalError(BidscoreError):
    """The server failed for a reason that is not the request's fault. Its log has the details."""

    status = 500
    code = "internal"
