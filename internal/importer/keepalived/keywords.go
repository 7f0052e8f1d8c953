package keepalived

import (
	"strings"

	"drover/internal/importer/report"
)

// rules are for the keywords that mean the same wherever they stand.
var rules = report.Rules{
	report.NewRule(report.NotNeeded, "it tunes keepalived's own process",
		`instance use_pid_dir child_wait_time tmp_config_directory config_save_dir process_names? umask random_seed debug
		(vrrp|checker|lvs|bfd)_(process_name|priority|no_swap|cpu_affinity|rt_priority|rlimit_rtt?ime)
		max_auto_priority min_auto_priority_delay (vrrp|lvs)_netlink_(cmd|monitor)_rcv_bufs(_force)?
		process_monitor_rcv_bufs(_force)? vrrp_rx_bufs_(policy|multiplier) kernel_rx_buf_size namespace_with_ipsets
		reload_(check_config|time_file|repeat|file) include_check data_use_instance state_file_location json_version
		thread_timer_expired regex_stack linkbeat_(use_polling|interfaces) native_ipv6`),
	report.NewRule(report.NotNeeded, "it concerns only keepalived's logs, mail and SNMP",
		`router_id snmp_name snmp_socket snmp_(vs|rs)_stats_update_interval (checker_)?log_all_failures log_unknown_vrids
		notification_email(_from)? smtp_(helo_name|connect_timeout) no_email_faults no_checker_emails dbus_(service|no_interface)_name
		(vrrp_)?notify_priority_changes fifo_write_vrrp_states_on_reload rs_init_notifies omega (startup|shutdown)_script_timeout`),
	report.NewRule(report.NotNeeded, "drover announces an address by itself: nine times in 4 s, then every 8 s",
		`(vrrp_)?(garp|gna)_\w+ vrrp_min_garp`),
	report.NewRule(report.NotNeeded, "it concerns only the firewall rules and interfaces that keepalived makes for itself",
		`vrrp_(iptables|ipsets|nftables) nftables(_\w+)? disable_local_igmp vmac_(prefix|addr_prefix|xmit_base) use_vmac_addr lvs_flush(_on_?stop)?`),
	report.NewRule(report.NotNeeded, "drover does so by default",
		`dynamic_interfaces promote_secondaries (vrrp_)?skip_check_adv_addr alpha warmup fast_recovery track_src_ip
		inhibit_on_failure sorry_server_inhibit (sh|mh)-fallback unicast_fault_no_peer init_fail`),
	report.NewRule(report.NotNeeded, "keepalived no longer knows this keyword, and ignores it",
		`lvs_id nat_mask lvs_sync_daemon_inter?face`),
	report.NewRule(report.NotNeeded, "a sync group becomes one address, with the checks of all its instances",
		`global_tracking sync_group_tracking_weight`),
	report.NewRule(report.NotNeeded, "a proxy needs no setting for this", `ip_family ha_suspend sorry_server_lvs_method`),
	report.NewRule(report.Changed, "drover does not look at who may write a script; keep scripts writable by root alone", `enable_script_security`),
	report.NewRule(report.Changed, "drover follows RFC 9568 here, and has no such setting",
		`(vrrp_)?(lower_prio_no_advert|higher_prio_send_advert|down_timer_adverts|owner_ignore_adverts) unicast_ttl old_unicast_checksum`),
	report.NewRule(report.Changed, "drover hears the VRRP adverts of any sender", `(vrrp_)?check_unicast_src`),
	report.NewRule(report.Changed, "drover does not wait: it acts as soon as it has heard its peers and run its checks",
		`vrrp_startup_delay vrrp_delay_after_boot fault_init_exit_delay interface_up_down_delays`),
	report.NewRule(report.Changed, "a failover breaks the connections through the failed node, as drover copies no connection state",
		`lvs_sync_daemon`),
	report.NewRule(report.Changed, "TCP connections never time out, and UDP sessions do as the balancer's timeouts.idle says", `lvs_timeouts`),
	report.NewRule(report.Changed, "drover has no SNMP and no D-Bus; watch it with `drover status --json` or its metrics",
		`enable_(snmp_\w+|traps|dbus)`),
	report.NewRule(report.Unsupported, "drover has no BFD", `bfd_instance track_bfd BFD_CHECK`),
	report.NewRule(report.Unsupported, "drover writes to no FIFO; use `notify`", `((vrrp|lvs)_)?notify_fifo(_script)?`),
	report.NewRule(report.Unsupported, "drover runs no such command; put it in the systemd unit", `(startup|shutdown)_script`),
	report.NewRule(report.Unsupported, "drover runs no command for this event", `notify_(up|down|deleted|master_rx_lower_pri) quorum_(up|down)`),
	report.NewRule(report.Unsupported, "drover manages only what moves; put this in the host's network settings",
		`static_(ipaddress|routes|rules) track_group`),
	report.NewRule(report.Unsupported, "drover works in the namespace and VRF in which it is started", `net_namespace(_ipvs)? vrf`),
}

// judgeByKeyword gives the verdict on a statement that no converter has taken.
func (s *statement) judgeByKeyword() {
	switch rule, known := rules.Find(s.keyword()); {
	case !known:
		s.unsupported("not a keyword that the import knows in this place")
	case strings.HasPrefix(s.keyword(), "static_") && len(s.block) == 0:
		s.notNeeded("it is empty")
	default:
		s.judge(rule.Kind, "%s", rule.Why)
	}
}
