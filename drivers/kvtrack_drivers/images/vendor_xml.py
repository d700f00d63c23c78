"""What the vendors' XML files share."""

from xml.parsers import expat

from kvtrack_drivers.files import Malformed, plausible

# The last two are what an unknown or unsupported `encoding` raises.
PARSE_ERRORS = (expat.ExpatError, LookupError, ValueError)


def number_in(text: str | None) -> float | None:
    try:
        return plausible(float((text or "").replace(",", ".")), limit=1e9)
    except ValueError:
        return None


def new_parser() -> expat.XMLParserType:
    """An XML parser that refuses document types, and with them every kind of entity expansion."""

    def refuse(*_: object) -> None:
        raise Malformed("a document type declaration is not accepted", f"line {parser.CurrentLineNumber}")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse
    return parser
