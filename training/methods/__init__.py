"""The methods that a recipe can choose among."""
