"""What logs write where they have no value. The patterns are for RE2, which both Arrow and DuckDB use."""

# A macro's name has few digits, unlike a real UUID in braces.
_NAME = r"[a-z_][a-z_ .:-]*(\d{1,3}[a-z_]*)?"
_MACRO = (
    rf"([$#]|%24)?(\[|\{{|<|%5b|%7b|%%?|__|##|@@)+ ?{_NAME} ?(\]|\}}|>|%5d|%7d|%%?|__|##|@@)+"
    r"|\$[a-z_]+"
)
_NOTHING = r"\\n|null|nil|none|#?n/?a|nan|nat|undefined|unknown|not[ _-]?(set|available|applicable)|-+|\x{2014}"
_ZEROS = r"(urn:uuid:|0x)?-?0[0 :_-]*(\.0+)?|a{22}=="
_MINUS_ONE = r"-1(\.0+)?|18446744073709551615"
_NOBODY = r"anon(ymous)?|guest|opt(ed)?[ _-]?out|no[ _-]?(user|id|cookie|consent)|missing|redacted"
_UNDISCLOSED = r"others?|anonymous|undisclosed|unidentified|blank|low[ _]volume[ _]inventory|source_url_hidden|0|-1"

NO_USER = rf"(?i)^([({{\[]?({_NOTHING}|{_ZEROS}|{_MINUS_ONE}|{_NOBODY})[)}}\]]?|{_MACRO})$"
NO_INVENTORY = rf"(?i)^([(\[]?({_NOTHING}|{_UNDISCLOSED}|unknown (site|app|domain))[)\]]?|{_MACRO})$"
