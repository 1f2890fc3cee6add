"""Google's Gemini API. No backend speaks it: every call is translated."""
