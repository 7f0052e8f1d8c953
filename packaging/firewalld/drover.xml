<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>drover</short>
  <description>Heartbeats, gossip, discovery, commands, the store and copies of connections, between the nodes of a drover cluster. The ports of balancers and DNS are not included.</description>
  <port protocol="udp" port="7640-7642"/>
  <port protocol="tcp" port="7640-7644"/>
</service>
