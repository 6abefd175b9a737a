"""The two ways in which a call fails."""


class Failure(Exception):
    """An error that a correct program may meet, such as a type that the chip does not have."""

    def __init__(self, message, code=161002):
        super().__init__(message)
        self.code = code


class Misuse(Failure):
    """A broken rule. Hardware might return an error, corrupt memory or let it pass."""

    def __init__(self, message, code=100000):
        super().__init__(message, code)


def require(condition, message, code=161002):
    if not condition:
        raise Failure(message, code)


def insist(condition, message, code=100000):
    if not condition:
        raise Misuse(message, code)
