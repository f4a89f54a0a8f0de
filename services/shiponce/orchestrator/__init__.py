"""The service that builds and releases apps. `service` validates each request, and a back end carries it out."""
