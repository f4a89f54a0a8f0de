"""The orchestrator: builds and releases. `service` checks requests, and a `backend` carries them out."""
