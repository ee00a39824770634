"""The page of `c2f serve`: a static client, and a stateless server that writes nothing to disk."""
