"""OpenTelemetry spans for agents, model calls and tool calls. The SDK is imported only when tracing is on."""
