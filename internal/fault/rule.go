package fault

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"gsiw/verbs"
)

// maxRuleLen bounds the text of a rule, and so the messages that quote it.
const maxRuleLen = 1024

// Optional is a value for which zero differs from absent.
type Optional[T any] struct {
	Value T
	Set   bool
}

// Rule is one fault: an action, what it applies to, and when. A zero field is absent.
type Rule struct {
	Action Action

	Silent    bool          // Reset: write no completions
	NoRecover bool          // DoorbellOverflow: replay nothing
	Settle    time.Duration // PortDown: lose packets for this long after the port is back
	By        time.Duration // Delay
	Event     verbs.Event   // Event
	Verb      Verb          // VerbError; or the event of a device action
	Errno     syscall.Errno // VerbError
	Status    verbs.Status  // WCError
	Vendor    uint32        // WCError: the raw vendor code
	Rate      uint64        // Throttle: bits a second
	Targets   Names         // Partition, Kill and Freeze: the nodes

	Node    Names
	Device  Names
	Port    uint8
	PID     int
	Command Names
	Peer    netip.Prefix
	QP      int // by order of creation, from 1
	QPN     verbs.QPN
	Op      Op
	Length  Optional[Sizes]
	PSN     Optional[int] // counted from the first PSN
	Try     int           // from 1

	After Optional[uint64]
	At    Optional[time.Duration] // from when the rule is added
	For   time.Duration
	Count uint64
	Prob  float64
}

// Parse reads a rule of the form ACTION[,key=value]...
func Parse(text string) (Rule, error) {
	if len(text) > maxRuleLen {
		return Rule{}, fmt.Errorf("a fault rule has at most %d characters, not %d", maxRuleLen, len(text))
	}
	r, err := parse(text)
	if err != nil {
		return Rule{}, fmt.Errorf("fault %q: %w", text, err)
	}
	return r, nil
}

// ParseAll reads several rules, and fails if any is wrong.
func ParseAll(texts []string) ([]Rule, error) {
	rules := make([]Rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = Parse(text); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func parse(text string) (Rule, error) {
	words := strings.Split(text, ",")
	action, err := parseAction(words[0])
	if err != nil {
		return Rule{}, err
	}
	r := Rule{Action: action}
	allowed := strings.Fields(actions[action].keys)
	seen := map[string]bool{}
	for _, word := range words[1:] {
		typed, value, hasValue := strings.Cut(word, "=")
		name := fold(typed)
		switch name {
		case "device":
			name = "dev"
		case "node", "nodes":
			name = action.nodeKey()
		}
		if !slices.Contains(allowed, name) {
			return Rule{}, fmt.Errorf("%s has no key %q; its keys are %s", action, typed, strings.Join(allowed, ", "))
		}
		if seen[name] {
			return Rule{}, fmt.Errorf("%s is given twice", name)
		}
		seen[name] = true
		if err := keyNamed(name).read(&r, strings.TrimSpace(value), hasValue); err != nil {
			return Rule{}, err
		}
	}
	if name, ok := requiredKeys[action]; ok && !seen[name] {
		return Rule{}, fmt.Errorf("%s needs a key such as %s=%s", action, name, keyNamed(name).example)
	}
	r.fillDefaults()
	return r, r.check()
}

var requiredKeys = map[Action]string{Event: "type", VerbError: "verb", Delay: "by", Throttle: "to", Partition: "nodes", Kill: "node", Freeze: "node"}

func parseAction(word string) (Action, error) {
	for a, info := range actions {
		if fold(word) == fold(info.name) {
			return Action(a), nil
		}
	}
	return 0, choiceError("action", word, Actions())
}

// nodeKey returns how the action spells its key for nodes. Either way is accepted.
func (a Action) nodeKey() string {
	if a == Partition {
		return "nodes"
	}
	return "node"
}

func (r *Rule) fillDefaults() {
	if r.Action == Kill || r.Action == Freeze {
		r.Targets, r.Node = r.Node, "" // the event may come from any node
	}
	if r.Action == VerbError && r.Errno == 0 {
		r.Errno = syscall.EIO
	}
	if r.Action == WCError && r.Status == verbs.Success {
		r.Status = verbs.GeneralErr
	}
}

// check refuses keys that make sense alone but not together.
func (r *Rule) check() error {
	switch {
	case r.Timed() && r.Count > 1 && r.At.Value == 0:
		return errors.New("count needs after=, at= or prob= to say when to act again")
	case r.Action.Level() == LevelPacket && r.Op != 0 && r.Op&^OpCM == 0 && (r.PSN.Set || r.QP != 0 || r.QPN != 0 || r.Command != ""):
		return errors.New("connection management packets belong to no QP; leave out comm, qp, qpn and psn")
	case r.Length.Set && r.Op&^OpRequest != 0:
		return errors.New("len selects requests, as only their sender knows their size; leave out len, or the other kinds in op")
	case r.OnVerb() && (r.Op != 0 || r.Length.Set):
		return errors.New("on makes a command the event, and op and len select work requests; choose one")
	case strings.Contains(string(r.Command), "/"):
		return errors.New("comm is a program's name without its directory, as ps -e shows it")
	}
	return nil
}

// Timed reports whether r is a device action that goes by the clock, at once
// if it has no at=, rather than by work requests.
func (r *Rule) Timed() bool {
	if r.Action.Level() != LevelDevice || r.counted() {
		return false
	}
	// An action on a whole device can only meet a QP's selectors in a request.
	namesQP := r.PID != 0 || r.Command != "" || r.Peer.IsValid() || r.QP != 0 || r.QPN != 0
	return !namesQP || r.Action == QPFatal || r.Action == Event
}

func (r *Rule) counted() bool {
	return r.After.Set || r.Prob != 0 || r.Op != 0 || r.Length.Set || r.OnVerb()
}

// OnVerb reports whether r is a device action that a command sets off.
func (r *Rule) OnVerb() bool { return r.Verb != 0 && r.Action.Level() == LevelDevice }

// String returns the text that Parse turns back into r.
func (r Rule) String() string {
	words := []string{r.Action.String()}
	if r.Action == Kill || r.Action == Freeze {
		r.Targets, r.Node = "", r.Targets
	}
	for _, k := range keys {
		switch value := k.format(&r); {
		case value == "":
		case k.flag && value == "true":
			words = append(words, k.name)
		default:
			words = append(words, k.name+"="+value)
		}
	}
	return strings.Join(words, ",")
}
