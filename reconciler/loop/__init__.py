"""The control loop: informers, stores, the work queue and leadership. It knows no kind."""
