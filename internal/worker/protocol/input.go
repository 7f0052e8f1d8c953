package protocol

import (
	"encoding/json"
	"slices"
)

// An Input is something that the keeper knows and every worker follows. It travels
// under its name: as a field of a Setup, and as an operation whenever it changes.
type Input[T any] struct{ Name Name }

// Inputs are the values of those inputs that are known.
type Inputs map[Name]json.RawMessage

// Takers put the values of inputs to use.
type Takers map[Name]func(json.RawMessage) (Nothing, error)

// Follow has take called with each value of the input.
func (i Input[T]) Follow(handlers Handlers, takers Takers, take func(T)) {
	takers[i.Name] = func(encoded json.RawMessage) (Nothing, error) {
		var value T
		err := json.Unmarshal(encoded, &value)
		if err == nil {
			take(value)
		}
		return Nothing{}, err
	}
	Change(i.Name).Handle(handlers, takers[i.Name])
}

// Change is the operation that carries an input's new value.
func Change(input Name) Op[json.RawMessage, Nothing] { return Op[json.RawMessage, Nothing]{input} }

// plainSetup is a Setup without its methods.
type plainSetup Setup

// MarshalJSON puts the inputs beside the other fields.
func (s Setup) MarshalJSON() ([]byte, error) {
	fields, err := json.Marshal(plainSetup(s))
	if err != nil || len(s.Inputs) == 0 {
		return fields, err
	}
	inputs, err := json.Marshal(s.Inputs)
	if err != nil {
		return nil, err
	}
	return slices.Concat(fields[:len(fields)-1], []byte(","), inputs[1:]), nil
}

// UnmarshalJSON takes every field for a possible input.
func (s *Setup) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*plainSetup)(s)); err != nil {
		return err
	}
	return json.Unmarshal(data, &s.Inputs)
}
