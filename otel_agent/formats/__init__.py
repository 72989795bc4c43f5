"""One wire format each: read it, accumulate its stream, edit it, write it."""
