# The cases of google/cel-spec that we fail on purpose. cel-expressions.txt holds such expressions for the API server.
- reason: Kubernetes refuses an unknown name when it compiles, and so do we.
  cases:
    - basic/variables/unbound_is_runtime_error
    - basic/functions/unbound_is_runtime_error
    - parse/receiver_function_names/as
    - parse/receiver_function_names/break
    - parse/receiver_function_names/const
    - parse/receiver_function_names/continue
    - parse/receiver_function_names/else
    - parse/receiver_function_names/for
    - parse/receiver_function_names/function
    - parse/receiver_function_names/if
    - parse/receiver_function_names/import
    - parse/receiver_function_names/let
    - parse/receiver_function_names/loop
    - parse/receiver_function_names/package
    - parse/receiver_function_names/namespace
    - parse/receiver_function_names/return
    - parse/receiver_function_names/var
    - parse/receiver_function_names/void
    - parse/receiver_function_names/while
- reason: Kubernetes takes a double for a key, and lets a repeated key replace the first.
  cases:
    - fields/qualified_identifier_resolution/map_key_float
    - fields/qualified_identifier_resolution/map_value_repeat_key
- reason: In Kubernetes, an optional field of a null or a scalar is none, not an error.
  cases:
    - optionals/optionals/map_null_entry_no_such_key
    - optionals/optionals/map_present_key_invalid_field
- reason: Kubernetes has version 2 of the strings library, which has no reverse and gives -1 for an index past the end.
  cases:
    - string_ext/value_errors/indexof_out_of_range
    - string_ext/value_errors/lastindexof_out_of_range
    - string_ext/reverse/empty
    - string_ext/reverse/single_character
    - string_ext/reverse/multiple
- reason: Version 2 also has the older format, which writes numbers for a locale and lists as literals.
  cases:
    - string_ext/format/scientific notation formatting clause
    - string_ext/format/default precision for fixed-point clause with int
    - string_ext/format/default precision for fixed-point clause with uint
    - string_ext/format/default precision for scientific notation
    - string_ext/format/default precision for scientific notation with int
    - string_ext/format/default precision for scientific notation with uint
    - string_ext/format/positive infinity support for scientific notation
    - string_ext/format/negative infinity support for scientific notation
    - string_ext/format/NaN support for decimal
    - string_ext/format/positive infinity support for decimal
    - string_ext/format/negative infinity support for decimal
    - string_ext/format/positive infinity support for fixed-point
    - string_ext/format/negative infinity support for fixed-point
    - string_ext/format/list support for string
    - string_ext/format/map support for string
    - string_ext/format/map support (all key types)
    - string_ext/format/dyntype support for scientific notation
    - string_ext/format/dyntype NaN/infinity support
    - string_ext/format/dyntype support for lists
    - string_ext/format/dyntype support for maps
