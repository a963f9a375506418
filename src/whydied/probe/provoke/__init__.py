"""The ways of making a rare death common. docs/provoke.md says what each is good for."""
