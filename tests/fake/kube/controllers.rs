//! The cloud controller and the ingress operator, as the lab's `guest_controllers.py` plays them.
