"""Starts campaigns from briefs and domains, before they have outcomes."""
