<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>drover</short>
  <description>Heartbeats, gossip, discovery, commands and the store, between the nodes of a drover cluster. The ports of balancers and DNS are not included.</description>
  <port protocol="udp" port="7640-7642"/>
  <port protocol="tcp" port="7641-7644"/>
</service>
