// Keeps the stream busy while the host queues an event, a kernel and an event, so that no host time lies between them.
__global__ void hold_stream(long long cycles) { idle(cycles); }
