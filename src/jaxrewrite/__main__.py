"""`python -m jaxrewrite`."""

from jaxrewrite.cli import main

if __name__ == "__main__":
    main()
