"""The shapes of workload. Each has its public class, its kernel and its launch loop, and none knows another."""
