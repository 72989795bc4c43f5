"""Why a report cannot be made."""


class ReportError(Exception):
    """Its message names the cause and the fix."""
