"""The tabs. Each turns the session into a view, and may have slow work done for it first."""
