"""From a call to the request that one backend is sent."""
