"""Changes that may end the death: other releases, settings, and running tests apart."""
