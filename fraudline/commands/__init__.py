"""Each module holds a typer `app`, and imports what is heavy only inside its commands."""
