"""The HTTPS side: transport, the AdmissionReview protocol, TLS, health and metrics."""
