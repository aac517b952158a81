"""`%%jaxrewrite` and `%jaxrewrite`. Only `%load_ext jaxrewrite` imports this."""
