"""Language models, for whichever service runs one: finding, loading, sampling and updating them."""
