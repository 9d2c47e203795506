"""What runs beside admission: on the leader, bundles and credentials; on every replica, Events and the certificate."""
