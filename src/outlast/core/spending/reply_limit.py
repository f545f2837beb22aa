"""How long a reply may be, before the budget has its say."""

USUAL_REPLY = 8192
LONGEST_REPLY = 128_000
_SMALL_WINDOW = 32_768


def reply_limit(
    longest: int | None, window: int | None, prompt_tokens: int, cut_at: int | None
) -> int | None:
    """The limit to ask for, or None when the model can simply write as much as it is able to.

    Args:
        longest: The model's own limit, if it is known.
        cut_at: The length at which the last such reply was cut off, if it was.
    """
    limits = [longest] if longest else []
    if cut_at is not None and not longest:
        limits.append(min(4 * max(cut_at, USUAL_REPLY), LONGEST_REPLY))
    if window:
        # Many servers refuse a prompt that leaves no room for the longest reply. Its size is an estimate.
        left = (window - prompt_tokens) * 9 // 10
        if window < _SMALL_WINDOW and cut_at is None:
            left = min(left, window // 4)
        if (left := max(left, window // 16, 1)) < USUAL_REPLY or limits:
            limits.append(left)
    limit = min(limits, default=None)
    return None if limit == longest else limit
