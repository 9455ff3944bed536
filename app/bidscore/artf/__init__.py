"""IAB Tech Lab's Agentic Real Time Framework, over gRPC: an exchange asks which deals a bid request should carry."""
