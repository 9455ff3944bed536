"""The pages that the server gives a browser, and the style and helpers that the report shares."""
