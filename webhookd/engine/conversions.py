"""Finding the conversion for a kind. A ConversionReview names the kind, and a conversion is named after its CRD."""

from collections.abc import Mapping, Sequence

from webhookd.kube.builtin_resources import guess_plural
from webhookd.policy.extensions import Conversion

# The endings of a singular and of its plural, where Kubernetes' own guess is wrong.
_IRREGULAR_ENDINGS = (
    *(("", ""), ("", "s"), ("", "es"), ("", "en"), ("", "ren"), ("", "x"), ("z", "zzes"), ("y", "ies"), ("an", "en")),
    *(("ex", "ices"), ("ix", "ices"), ("is", "es"), ("f", "ves"), ("fe", "ves")),
    *(("a", "ae"), ("a", "ata"), ("um", "a"), ("on", "a"), ("us", "i"), ("us", "era"), ("us", "ora")),
)


def find_conversion(
    conversions: Sequence[Conversion], group: str, kind: str, served_kinds: Mapping[str, str]
) -> tuple[Conversion | None, bool]:
    """Return the conversion, and whether it is a guess. `served_kinds` has the kind of each CRD that could be read."""
    unknown: dict[str, Conversion] = {}
    for conversion in conversions:
        plural, _, its_group = conversion.name.partition(".")
        if its_group == group:
            its_kind = conversion.kind or served_kinds.get(conversion.name)
            if its_kind == kind:
                return conversion, False
            if its_kind is None:
                unknown[plural] = conversion
    if regular := unknown.get(guess_plural(kind)):
        return regular, False
    word = kind.lower()
    plurals = {word.removesuffix(one) + many for one, many in _IRREGULAR_ENDINGS if word.endswith(one)}
    guesses = [conversion for plural, conversion in unknown.items() if plural in plurals]
    return (guesses[0], True) if len(guesses) == 1 else (None, False)
