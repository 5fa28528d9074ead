"""The registry: the LMDB store, recordings, lessons and the gRPC server."""
