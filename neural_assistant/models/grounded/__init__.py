"""The grounded model, which encodes a KB's values as links and outputs them only by pointers."""
