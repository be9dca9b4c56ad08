package thinkrelay

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/status"

	pb "thinkrelay/thinkrelayv1"
)

// ErrNoParserState is returned by NewParser when it is not given what Prepare returned.
var ErrNoParserState = errors.New("thinkrelay: a parser needs the state that Prepare returned")

// Parser is one choice's parser, in the router. Only Close may be called from another goroutine.
type Parser struct {
	call      pb.ParserService_ParseClient
	ctx       context.Context
	cancel    context.CancelFunc
	collected collector
	err       error
}

// ParserOption says how the engine was run.
type ParserOption func(*pb.ParseRequest)

// EngineDefersGrammar says that the engine was given Constraint.AfterThoughtJson, and defers it.
func EngineDefersGrammar() ParserOption {
	return func(first *pb.ParseRequest) { first.EngineDefersGrammar = true }
}

// NewParser opens a parser for one choice of a prepared request. Finish it, close it, or end ctx.
func (c *Client) NewParser(ctx context.Context, prepared *pb.PrepareResponse, options ...ParserOption) (*Parser, error) {
	if prepared.GetParserState() == nil {
		return nil, ErrNoParserState
	}
	ctx, cancel := context.WithCancel(c.authorized(ctx))
	call, err := c.parser.Parse(ctx, largeResponses)
	if err != nil {
		cancel()
		return nil, wrap(err, nil)
	}
	first := &pb.ParseRequest{ParserState: prepared.ParserState}
	for _, option := range options {
		option(first)
	}
	parser := &Parser{call: call, ctx: ctx, cancel: cancel}
	if _, err := parser.exchange(first); err != nil {
		return nil, err
	}
	return parser, nil
}

// Feed returns the events that the tokens cause. A Finish among them means that a stop string
// matched: stop the engine.
func (p *Parser) Feed(ids ...uint32) ([]*pb.Event, error) {
	return p.exchange(&pb.ParseRequest{TokenIds: ids})
}

// Finish returns the last events, and the whole answer. cut says that the token limit ended the
// output, not the model.
func (p *Parser) Finish(cut bool) ([]*pb.Event, *Answer, error) {
	ending := pb.Ending_ENDING_STOP
	if cut {
		ending = pb.Ending_ENDING_LENGTH
	}
	events, err := p.exchange(&pb.ParseRequest{Ending: ending})
	if err != nil {
		return nil, nil, err
	}
	if _, err := p.read(); err != io.EOF {
		return events, nil, err
	}
	return events, p.collected.answer(), nil
}

// Close abandons the parser.
func (p *Parser) Close() {
	p.cancel()
}

func (p *Parser) exchange(request *pb.ParseRequest) ([]*pb.Event, error) {
	if p.err != nil {
		return nil, p.err
	}
	if err := p.ctx.Err(); err != nil {
		return nil, p.end(status.FromContextError(err).Err())
	}
	// io.EOF means that the call has ended, and the read says why.
	if err := p.call.Send(request); err != nil && err != io.EOF {
		return nil, p.end(err)
	}
	return p.read()
}

func (p *Parser) read() ([]*pb.Event, error) {
	response, err := p.call.Recv()
	if err != nil {
		return nil, p.end(err)
	}
	p.collected.add(response)
	return response.Events, nil
}

func (p *Parser) end(err error) error {
	p.err = p.collected.ended(err)
	p.cancel()
	return p.err
}
