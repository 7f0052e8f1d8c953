package admin

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"drover/internal/api"
)

// columns are those of HAProxy 2.6 up to its "-", which ends the fixed ones.
// Scripts count them, so none may be left out.
const columns = "pxname,svname,qcur,qmax,scur,smax,slim,stot,bin,bout,dreq,dresp,ereq,econ,eresp,wretr,wredis,status," +
	"weight,act,bck,chkfail,chkdown,lastchg,downtime,qlimit,pid,iid,sid,throttle,lbtot,tracked,type,rate,rate_lim,rate_max," +
	"check_status,check_code,check_duration,hrsp_1xx,hrsp_2xx,hrsp_3xx,hrsp_4xx,hrsp_5xx,hrsp_other,hanafail,req_rate," +
	"req_rate_max,req_tot,cli_abrt,srv_abrt,comp_in,comp_out,comp_byp,comp_rsp,lastsess,last_chk,last_agt,qtime,ctime,rtime," +
	"ttime,agent_status,agent_code,agent_duration,check_desc,agent_desc,check_rise,check_fall,check_health,agent_rise," +
	"agent_fall,agent_health,addr,cookie,mode,algo,conn_rate,conn_rate_max,conn_tot,intercepted,dcon,dses,wrew,connect,reuse," +
	"cache_lookups,cache_hits,srv_icur,src_ilim,qtime_max,ctime_max,rtime_max,ttime_max,eint,idle_conn_cur,safe_conn_cur," +
	"used_conn_cur,need_conn_est,uweight,agg_server_status,agg_server_check_status,agg_check_status"

// The values of the column "type".
const (
	typeFrontend = iota
	typeBackend
	typeServer
)

// row is the cells that drover has a value for, by column. The others stay empty,
// as a 0 would be a claim.
type row struct {
	cells         map[string]string
	iid, sid, typ int
}

// WriteCSV writes statistics as HAProxy's `show stat` does.
func WriteCSV(w io.Writer, stats api.Stats) error { return writeRows(w, rowsOf(stats)) }

func writeRows(w io.Writer, rows []row) error {
	var text strings.Builder
	text.WriteString("# " + columns + ",\n")
	for _, r := range rows {
		for column := range strings.SplitSeq(columns, ",") {
			text.WriteString(asText(r.cells[column]) + ",")
		}
		text.WriteByte('\n')
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// asText makes a cell that needs no quotes, since scripts split lines at commas,
// and that no spreadsheet takes for a formula, whichever separator it expects.
func asText(cell string) string {
	cell = strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '"':
			return '\''
		case r == ',' || r == ';' || !unicode.IsPrint(r):
			return ' '
		}
		return r
	}, cell))
	if strings.IndexAny(cell, "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}

// proxyName has no slash, since commands say PROXY/SERVER. No name has a colon.
func proxyName(pool string) string { return strings.Replace(pool, "/", ":", 1) }

func rowsOf(stats api.Stats) (rows []row) {
	for i, pool := range stats.Pools {
		add := func(name string, typ, sid int) row {
			r := row{map[string]string{"pxname": proxyName(pool.Name), "svname": name, "mode": pool.Mode, "pid": "1"}, i + 1, sid, typ}
			set(r, "iid", r.iid)
			set(r, "sid", sid)
			set(r, "type", typ)
			rows = append(rows, r)
			return r
		}
		if pool.Clients != nil {
			add("FRONTEND", typeFrontend, 0).frontend(pool, stats.Pools)
		}
		for j, name := range serverNames(pool) {
			add(name, typeServer, j+1).server(pool, pool.Backends[j], stats.Time)
		}
		add("BACKEND", typeBackend, 0).backend(pool)
	}
	return rows
}

// serverNames are distinct: backends that share a name go by their addresses.
func serverNames(pool api.PoolStats) (names []string) {
	uses := map[string]int{"FRONTEND": 1, "BACKEND": 1}
	for _, b := range pool.Backends {
		uses[b.Name]++
	}
	for _, b := range pool.Backends {
		if uses[b.Name] > 1 {
			b.Name = b.Address.String()
		}
		names = append(names, b.Name)
	}
	return names
}

func set[N int | int64 | uint64](r row, column string, n N) { r.cells[column] = fmt.Sprint(n) }

func setLimit(r row, column string, n int) {
	if n > 0 {
		r.cells[column] = strconv.Itoa(n)
	}
}

func (r row) frontend(pool api.PoolStats, all []api.PoolStats) {
	c := pool.Clients
	r.cells["status"] = "OPEN"
	if c.Limit > 0 && c.Current >= c.Limit {
		r.cells["status"] = "FULL"
	}
	set(r, "scur", c.Current)
	set(r, "smax", c.Peak)
	setLimit(r, "slim", c.Limit)
	set(r, "stot", c.Total)
	set(r, "conn_tot", c.Total+c.Queue.Refused)
	set(r, "dcon", c.Queue.Refused)
	set(r, "qcur", c.Queue.Current)
	set(r, "qmax", c.Queue.Peak)
	var in, out uint64
	for _, p := range all {
		if p.Name == pool.Name || strings.HasPrefix(p.Name, pool.Name+"/") {
			in, out = in+p.Traffic.BytesIn, out+p.Traffic.BytesOut
		}
	}
	set(r, "bin", in)
	set(r, "bout", out)
}

func (r row) traffic(mode string, t api.Traffic) {
	set(r, "smax", t.Peak)
	set(r, "stot", t.Total)
	set(r, "lbtot", t.Total)
	set(r, "bin", t.BytesIn)
	set(r, "bout", t.BytesOut)
	set(r, "econ", t.ConnectErrors)
	set(r, "eresp", t.AnswerErrors)
	if mode == "http" {
		for i, n := range t.Responses {
			set(r, fmt.Sprintf("hrsp_%dxx", i+1), n)
		}
	}
}

func (r row) server(pool api.PoolStats, b api.BackendStats, now time.Time) {
	r.traffic(pool.Mode, b.Traffic)
	r.cells["status"], r.cells["addr"], r.cells["last_chk"] = serverStatus(b), b.Address.String(), b.Reason
	r.cells["check_status"] = checkStatus(b)
	r.cells["qcur"], r.cells["qmax"] = "0", "0" // clients wait for any backend, never for one
	r.cells["act"], r.cells["bck"] = "1", "0"
	if b.Backup {
		r.cells["act"], r.cells["bck"] = "0", "1"
	}
	set(r, "scur", b.Connections)
	setLimit(r, "slim", b.Limit)
	set(r, "weight", b.Weight)
	set(r, "uweight", b.Weight)
	setLimit(r, "throttle", b.Throttle)
	set(r, "chkdown", b.Downs)
	set(r, "downtime", int64(b.Downtime.Seconds()))
	set(r, "lastchg", int64(max(0, now.Sub(cmp.Or(b.Since, now))).Seconds()))
	set(r, "ctime", b.ConnectTime.Milliseconds())
	set(r, "check_rise", b.Rise)
	set(r, "check_fall", b.Fall)
}

// backend counts, as HAProxy does, the servers that would take a new client.
func (r row) backend(pool api.PoolStats) {
	r.traffic(pool.Mode, pool.Traffic)
	var connections, active, backups, activeWeight, backupWeight int
	for _, b := range pool.Backends {
		connections += b.Connections
		switch {
		case serverStatus(b) != "UP" || b.Weight == 0:
		case b.Backup:
			backups, backupWeight = backups+1, backupWeight+b.Weight
		default:
			active, activeWeight = active+1, activeWeight+b.Weight
		}
	}
	r.cells["status"] = "UP"
	if active+backups == 0 && len(pool.Backends) > 0 {
		r.cells["status"] = "DOWN"
	}
	r.cells["algo"] = strings.NewReplacer("round-robin", "roundrobin", "least-connections", "leastconn").Replace(pool.Balance)
	set(r, "scur", connections)
	set(r, "qcur", pool.Queue.Current)
	set(r, "qmax", pool.Queue.Peak)
	set(r, "qlimit", pool.Queue.Limit)
	set(r, "econ", pool.Traffic.ConnectErrors+pool.Queue.Refused)
	set(r, "act", active)
	set(r, "bck", backups)
	set(r, "weight", cmp.Or(activeWeight, backupWeight))
	set(r, "uweight", cmp.Or(activeWeight, backupWeight))
}

func serverStatus(b api.BackendStats) string {
	switch {
	case b.Admin == api.AdminMaint || b.Removed:
		return "MAINT"
	case b.Health == "not-ready" || b.Health == "other-role" || b.Health == "unreachable" || b.Ejected:
		return "DOWN"
	case b.Admin == api.AdminDrain:
		return "DRAIN"
	}
	return "UP"
}

// checkStatus names the layer at which the check ended, and how.
func checkStatus(b api.BackendStats) string {
	layer := "L7"
	switch b.Check {
	case "tcp", "udp":
		layer = "L4"
	case "tls":
		layer = "L6"
	case "command":
		layer = "PROC"
	}
	switch {
	case b.Health == "up":
		return layer + "OK"
	case b.Health == "unreachable" && b.Silent:
		return "L4TOUT"
	case b.Health == "unreachable":
		return "L4CON"
	case b.Health == "other-role":
		return "L7STS"
	case b.Health != "not-ready":
		return "INI"
	case layer == "PROC":
		return "PROCERR"
	case layer == "L6":
		return "L6RSP"
	case b.BadStatus:
		return "L7STS"
	}
	return "L7RSP"
}
