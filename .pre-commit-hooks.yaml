- id: jaxrewrite-check
  name: jaxrewrite check
  description: Lists slow or unjittable JAX. Runs none of your code.
  entry: jaxrewrite check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
