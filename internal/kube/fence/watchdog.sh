# Bars each cgroup in the file ./leases once its time has come. The file's first line is the
# number of the newest watchdog, and each other line is a time and a cgroup's folder. Times
# are those of /proc/uptime, in hundredths of a second.
number=$1

end() {
	while read -r pid; do
		[ "$pid" -gt 0 ] && kill -KILL "$pid"
	done <"$1/cgroup.procs"
	for inner in "$1"/*/; do
		[ -d "$inner" ] && end "$inner"
	done
}

look() {
	read -r newest && [ "$newest" -le "$number" ] || return 1
	read -r now _ </proc/uptime
	now=${now%.*}${now#*.}
	while read -r at folder; do
		if [ "$at" -gt "$now" ]; then
			[ $((at - now)) -gt 150 ] || nap=0.1
		elif [ -d "$folder" ]; then
			echo 0 >"$folder/pids.max"
			end "$folder"
		else
			nap=0.1
		fi
	done
	return 0
}

trap '' HUP INT TERM
while nap=1 && look <leases; do
	sleep "$nap"
done &
echo $!
