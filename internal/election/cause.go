package election

// Cause is why a node changed its role.
type Cause uint8

// The causes. Their numbers are on the wire.
const (
	NoCause       Cause = iota
	Vacant              // nobody held the address
	HolderSilent        // the holder stopped answering
	HolderDeaf          // the holder is heard, but hears nothing
	Moved               // an operator asked for it
	LessFit             // the holder was less fit than a standby
	Preferred           // the config prefers a standby
	Unable              // the holder could not go on at all
	OfferFailed         // the chosen standby did not take over
	Junior              // another holder has stood longer
	Unheard             // another holder does not hear this node
	Displaced           // deaf, it saw another host answer for the address
	Finished            // the drain is over
	Abandoned           // no holder is left to pass connections on
	HolderDrained       // an operator drained the holder
	Contested           // no change: a standby hears two holders
)

func (c Cause) String() string {
	switch c {
	case Vacant:
		return "no node held it"
	case HolderSilent:
		return "the holder stopped answering"
	case HolderDeaf:
		return "the holder hears no other host"
	case Moved:
		return "an operator moved it"
	case LessFit:
		return "the holder was less fit to serve it"
	case Preferred:
		return "the config prefers that node"
	case Unable:
		return "the holder was stopping or could no longer hold it"
	case OfferFailed:
		return "the chosen standby did not take over"
	case Junior:
		return "another node has held it longer"
	case Unheard:
		return "another node holds it and does not hear this one"
	case Displaced:
		return "this node hears nothing and another one answers for it"
	case Finished:
		return "the drain is over"
	case Abandoned:
		return "no node holds it any more"
	case HolderDrained:
		return "the holder was drained"
	default:
		return "unknown"
	}
}

// lost reports whether the cause is that of a holder giving way in a conflict.
func (c Cause) lost() bool { return c == Junior || c == Unheard || c == Displaced }

// Change reports that this node took a new role for an address.
type Change struct {
	Key      Key
	From, To Role
	Cause    Cause
	Peer     NodeID // the other node concerned, if any
}
