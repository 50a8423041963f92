"""CEL as Kubernetes speaks it, over plain dicts. It knows nothing of policies.

Text goes through `tokens` and `parser` to the tree in `syntax`. `compiler` turns that into closures, with `access` for
fields and indexes and `macros` for loops. `values` says how CEL's types are held, `meter` bounds the work, and each
file in `libraries` registers its functions with `overloads`. Start from `program`. `writing` makes CEL text.

There is no type checker, so a type error that the API server finds when it compiles is found here when it runs.
"""
