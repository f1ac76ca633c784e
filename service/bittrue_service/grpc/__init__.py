"""The gRPC transport. Nothing else imports grpcio, which is the extra `grpc`."""
