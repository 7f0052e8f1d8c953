@ TXT "included"
printer A 192.0.2.20
$TTL 88
$ORIGIN deep
scanner A 192.0.2.21
